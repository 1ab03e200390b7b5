from saferl_core.common.errors import interrupt_on_sigterm
from saferl_core.jobs.running import run_under_dvc
from saferl_core.jobs.stages import EVALUATE


def main() -> None:
    run_under_dvc(EVALUATE)


if __name__ == "__main__":
    interrupt_on_sigterm()
    main()
