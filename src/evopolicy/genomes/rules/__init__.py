"""Rule sets (EVOTER): ordered lists of IF ... THEN rules over values in their own units."""
