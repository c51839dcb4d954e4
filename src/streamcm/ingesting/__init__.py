"""Takes files, frames and streams into a store. Nothing is written until every row is checked."""
