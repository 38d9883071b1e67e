import pytest


@pytest.fixture(scope="session")
def card():
    """Only for the `on_card_*.py` files, which `test_on_card.py` runs in a process of their own."""
    from testbed.emulated.card import Card

    with Card().installed() as card:
        yield card
