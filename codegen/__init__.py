"""Generates `gateway.models` from the TypeSpec in `schemas/`. See docs/codegen.md."""
