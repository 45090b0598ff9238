"""Finding stored responses."""
