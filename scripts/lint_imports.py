"""Runs import-linter's `lint-imports` over all three source roots of `agent_reach`.

import-linter finds a package's folders in its module spec, which `pkgutil.extend_path` does not update.
Run alone, it sees only the SDK and reports every other layer as missing.
"""

from importlinter.cli import lint_imports_command

import agent_reach

if __name__ == "__main__":
    agent_reach.__spec__.submodule_search_locations = agent_reach.__path__
    lint_imports_command()
