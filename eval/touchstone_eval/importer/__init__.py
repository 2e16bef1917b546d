"""Importing the publishers' files and users' own tasks as rows, and listing what was imported."""
