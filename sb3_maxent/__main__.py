"""``python -m sb3_maxent`` is the ``sb3-maxent`` command."""

from sb3_maxent.zoo.cli import main

main()
