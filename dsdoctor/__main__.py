import sys

from dsdoctor.cli import main

sys.exit(main())
