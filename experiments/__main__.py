"""`python -m fedps_experiments` is the `fedps` command."""

from .cli import main

if __name__ == "__main__":
    main()
