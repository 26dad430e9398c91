"""The parts of `report.html`. The modules choose and measure what it shows, and `templates/` lays that out.

Jenkins blocks scripts and inline styles. So the templates get their look from attributes of HTML and SVG, and
`page.css` and `search.js` only add to a page that is whole without them.
"""
