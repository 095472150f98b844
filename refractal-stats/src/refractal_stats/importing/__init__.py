"""From other tools' files to a results folder."""
