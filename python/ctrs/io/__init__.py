"""Reading of frames and files, for the table API and the commands alike.

`columns` wraps a frame of any library, and `table` reads a file into one, through `layout` and
`records`. `numbers` and `dates` parse cells. `roles` finds the time, id and value columns of
series, and `runs` finds the inputs of surrogates.
"""
