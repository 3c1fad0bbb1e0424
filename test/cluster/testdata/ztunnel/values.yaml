hub: unset
tag: unset
xdsAddress: ""
