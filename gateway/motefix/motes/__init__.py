"""Discovery, flashing and configuration of motes that run motefix's firmware."""
