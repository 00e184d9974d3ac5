"""Makes a payload fit an input schema, by changes that lose nothing and have one meaning."""
