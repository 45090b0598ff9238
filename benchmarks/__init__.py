"""The gateway against its peers. See docs/performance.md."""
