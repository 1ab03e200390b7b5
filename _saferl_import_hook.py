"""Makes `import safety_gymnasium` work wherever saferl is installed.

saferl.pth imports this as Python starts. So it lies outside the package, and imports nothing until
safety-gymnasium is asked for.
"""

import sys


class _Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> object:
        if name != "safety_gymnasium":
            return None
        from saferl_core.envs.safety_gym.compat import patched_spec

        return patched_spec()


sys.meta_path.insert(0, _Finder)
