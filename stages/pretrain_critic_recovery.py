from saferl_core.common.errors import interrupt_on_sigterm
from saferl_core.jobs.running import run_under_dvc
from saferl_core.jobs.stages import PRETRAIN


def main() -> None:
    run_under_dvc(PRETRAIN)


if __name__ == "__main__":
    interrupt_on_sigterm()
    main()
