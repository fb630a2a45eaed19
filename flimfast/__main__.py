"""``python -m flimfast``."""

from flimfast.cli import main

if __name__ == "__main__":
    main()
