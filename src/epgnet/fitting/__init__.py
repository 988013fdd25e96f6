"""From images to maps: dictionaries, their compression, matching and refinement."""
