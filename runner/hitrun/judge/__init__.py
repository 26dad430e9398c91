"""From what was seen and what was expected, to a verdict. Nothing here touches the machine."""
