class ListingError(Exception):
    """A program did not give its cases."""

    def __init__(self, message: str, *, survivors: bool = False) -> None:
        super().__init__(message)
        self.output = ""
        self.survivors = survivors  # One of its processes could not be ended.


class NoCasesError(ListingError):
    """It gave a list, and the list is empty."""

    def __init__(self, *, filtered: bool) -> None:
        super().__init__("it lists no case")
        self.filtered = filtered  # The test's own arguments or variables select among its cases.
