"""Stands in for a payment provider. It moves no money, and accepts one card."""

GOOD_CARD = "4242 4242 4242 4242"
DECLINED_CARD = "4000 0000 0000 0002"


class CardDeclined(Exception):
    pass


def charge(card, cents):
    if card.replace(" ", "").replace("-", "") != GOOD_CARD.replace(" ", ""):
        raise CardDeclined
