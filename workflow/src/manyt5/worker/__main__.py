import sys

from manyt5.worker.main import main

sys.exit(main())
