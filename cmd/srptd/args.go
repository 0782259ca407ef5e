package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// These check a command's arguments. Unlike cobra's own, they say what is wanted:
// what is a phrase such as "the name of a disk".

func noArgs(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("%s takes no argument, so %q is too much", commandName(cmd), args[0])
	}
	return nil
}

func oneArg(what string) cobra.PositionalArgs {
	return cobra.MatchAll(atLeastOneArg(what), atMostOneArg(what))
}

func twoArgs(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < 2:
			return fmt.Errorf("%s needs %s", commandName(cmd), what)
		case len(args) > 2:
			return fmt.Errorf("%s takes only %s, so %q is too much", commandName(cmd), what, args[2])
		}
		return nil
	}
}

func atLeastOneArg(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return fmt.Errorf("%s needs %s", commandName(cmd), what)
		}
		return nil
	}
}

func atMostOneArg(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) > 1 {
			return fmt.Errorf("%s takes only %s, so %q is too much", commandName(cmd), what, args[1])
		}
		return nil
	}
}

// onlyActions is for a command that has subcommands. It is given an argument only if that names none of them.
func onlyActions(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	return fmt.Errorf("%q is not an action; name one of %s", args[0], actionsOf(cmd))
}

func actionsOf(cmd *cobra.Command) string {
	var actions []string
	for _, sub := range cmd.Commands() {
		actions = append(actions, sub.Name())
	}
	return strings.Join(actions, ", ")
}

// commandName is such as "disk offline".
func commandName(cmd *cobra.Command) string {
	return strings.TrimPrefix(cmd.CommandPath(), cmd.Root().Name()+" ")
}
