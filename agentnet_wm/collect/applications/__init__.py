"""What each application needs to be walked. There is one TOML file for each."""
