"""Records, failure codes and file formats, shared by every other package."""
