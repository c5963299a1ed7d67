"""The measurements. Each runs in its contender's interpreter and returns figures by unit."""
