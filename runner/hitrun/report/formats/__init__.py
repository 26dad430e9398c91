"""A module for each report: `junit_xml.py` writes `junit.xml`, from the bytes that its `document` yields."""
