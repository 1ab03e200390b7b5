from saferl_core.common.errors import interrupt_on_sigterm
from saferl_core.jobs.pretrain import STAGE
from saferl_core.jobs.running import run_under_dvc


def main() -> None:
    run_under_dvc(STAGE)


if __name__ == "__main__":
    interrupt_on_sigterm()
    main()
