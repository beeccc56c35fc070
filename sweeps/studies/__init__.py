"""The kinds of study. Each one decides what to run, which trial wins and what was found."""
