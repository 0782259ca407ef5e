package gateway

// ReadMembers returns the numbers of the gateways that have joined, and have neither left nor been fenced.
func ReadMembers(c Cluster) (numbers []int, err error) {
	r, err := read(c)
	if err != nil {
		return nil, err
	}
	for _, member := range r.Members {
		numbers = append(numbers, member.Number)
	}
	return numbers, nil
}
