"""Reading rows: the one driver, and the batches, parts, groups and folds that it runs over."""
