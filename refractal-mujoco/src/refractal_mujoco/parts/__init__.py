"""Reading and writing each kind of thing in a model: its bodies, contacts, actuators, lights."""
