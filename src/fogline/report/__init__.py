"""Results for people: one model of a page, shown in the terminal or as HTML."""
