class ListingError(Exception):
    """A program did not give its cases."""

    def __init__(self, message: str, *, survivors: bool = False) -> None:
        super().__init__(message)
        self.output = ""
        self.survivors = survivors  # One of its processes could not be ended.
