"""Figures for print: no meaning rests on colour alone."""
