# The tables need the room of the table of contents.
toc: false
page-layout: full
body-classes: results
