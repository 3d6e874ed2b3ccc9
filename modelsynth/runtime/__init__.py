"""The simulation of a flat model: hybrid continuous-time and discrete-event execution."""
