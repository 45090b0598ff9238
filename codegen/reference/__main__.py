"""`python -m codegen.reference` writes the generated pages of the manual."""

from codegen.build import ROOT
from codegen.reference import python_api, settings
from gateway.fields import command as fields

PAGES = {
    ROOT / "docs/python-api.md": python_api.page,
    ROOT / "docs/settings.md": settings.page,
    ROOT / "docs/fields.md": fields.as_page,
}

if __name__ == "__main__":
    for path, page in PAGES.items():
        path.write_text(page())
