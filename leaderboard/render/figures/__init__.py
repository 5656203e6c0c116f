"""Figures for print, with a file for each kind. No meaning in them rests on colour alone."""
