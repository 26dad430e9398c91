"""A module for each report: `junit_xml.py` writes `junit.xml`, from the bytes that its `document` yields.

That is given the report, and the folder of its file, from which any links count.
"""
