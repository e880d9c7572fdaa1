import sys

from ckcupy.cli.main import main

sys.exit(main())
