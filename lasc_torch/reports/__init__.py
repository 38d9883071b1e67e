"""Tables, plots and HTML pages, for the commands and the experiments alike."""
