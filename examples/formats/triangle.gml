# Three made-up sites, with the Topology Zoo's attributes.
graph [
  node [ id 0 label "West" Longitude 0.0 Latitude 0.0 ]
  node [ id 1 label "East" Longitude 1.5 Latitude 0.0 ]
  node [ id 2 label "North" Longitude 0.0 Latitude 1.5 ]
  edge [ source 1 target 2 LinkSpeed "400" LinkSpeedUnits "M" LinkSpeedRaw 400000000.0 ]
  edge [ source 0 target 1 LinkSpeed "1" LinkSpeedUnits "G" LinkSpeedRaw 1000000000.0 ]
  edge [ source 0 target 2 LinkSpeed "1" LinkSpeedUnits "G" LinkSpeedRaw 1000000000.0 ]
]
