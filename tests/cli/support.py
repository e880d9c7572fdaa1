import re
import shlex

from ckcupy.cli.main import main

NUMBER = r" *([0-9.e+-]+)"
PERF = re.compile(rf"^Perf: {NUMBER} ms, (?:{NUMBER} TFlops, )?{NUMBER} GB/s(?:, (.+))?$", re.MULTILINE)
BEST = re.compile(PERF.pattern.replace("^", "^Best "), re.MULTILINE)


def run(capsys, line, status=0):
    """All that a command line prints."""
    try:
        assert main(shlex.split(line)) == status
    except SystemExit as exit:
        assert exit.code == status  # noqa: PT017
    return "".join(capsys.readouterr())
