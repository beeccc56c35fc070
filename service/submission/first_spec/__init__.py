"""Works out a first spec for a script, from one short run of it."""
