from saferl_core.common.errors import interrupt_on_sigterm
from saferl_core.jobs.running import run_under_dvc
from saferl_core.jobs.stages import OFFLINE_IQL


def main() -> None:
    run_under_dvc(OFFLINE_IQL)


if __name__ == "__main__":
    interrupt_on_sigterm()
    main()
