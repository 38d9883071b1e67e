"""The `lasc` program. `python -m lasc_torch` runs it too, which is how `torchrun` starts it."""

import gc

# Importing torch and scikit-learn makes a million objects that live to the end. At Python's own
# threshold, the collector would search them for garbage again and again.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000


def main() -> None:
    """Run the command that the process was started with."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    from lasc_torch.cli.main import app

    try:
        app()
    finally:
        # The process is ending, and need not search for garbage on its way out.
        gc.freeze()


if __name__ == "__main__":
    main()
