import sys

from fastgen.cli.main import main

sys.exit(main())
