"""From what users bring to labelled rows that can be read by block.

`open` is the way in. A reader in `formats` turns the input into a `source.Source`, and `request`
picks from it what the user asked for. A large input that cannot be read in place waits as a
`deferred.Deferred` until a job copies it to our own zarr layout (`saved`), under a name that
`identity` gives it. `align` then matches the rows of a task's inputs by their `labels`.
"""
