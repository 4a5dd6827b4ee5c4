"""`python -m jaxpg`."""

from jaxpg.cli import main

raise SystemExit(main())
