"""The queued changes that a transaction's own writes have replaced."""

from django_resicache._database.transactions import TransactionState


class Superseded(TransactionState):
    """They leave the queue only at the commit. Until then, the transaction's reads must skip them."""

    def __init__(self) -> None:
        self.fields: set[tuple[bytes, str, str, str]] = set()  # The queue's key, the owner, the row and the field.
