package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/api/rest"
)

const (
	aToken     = "the name of a token"
	grantUsage = "--read-only | --pool POOL... --quota SIZE [--host HOST...]"
)

var grantArgs = cobra.MatchAll(atLeastOneArg(aToken), atMostOneArg(aToken+", and one name for each --pool and --host"))

func grantFlags(cmd *cobra.Command) *api.Grant {
	var grant api.Grant
	flags := cmd.Flags()
	flags.BoolVar(&grant.ReadOnly, "read-only", false, "let it see everything but paths, and change nothing")
	flags.StringSliceVar(&grant.Pools, "pool", nil, "let it make disks in this `POOL`; may be repeated")
	flags.Var(sizeValue{bytes: &grant.Quota}, "quota", "the `SIZE` that its disks and their snapshots may add up to")
	flags.StringSliceVar(&grant.Hosts, "host", nil, "let it map to this `HOST`, besides those that it makes; may be repeated")
	return &grant
}

func newTokenCommand() *cobra.Command {
	cmd, daemon := newGroup("token", "Manage who may use the API over TCP")

	create := &cobra.Command{
		Use: "create NAME " + grantUsage, Short: "Make a token, and print its secret", Args: grantArgs,
		Long:    "Make a token, and print its secret on standard output. srptd keeps only a hash, so it cannot be shown again.",
		Example: "  srptd token create cluster --pool fast --quota 2TiB --host pve1 --host pve2",
	}
	first := grantFlags(create)
	managing(create, daemon, (*screen).tokenOutcome, func(ctx context.Context, c *rest.Client, args []string) (api.TokenOutcome, error) {
		return c.CreateToken(ctx, me, api.CreateToken{Name: args[0], Grant: *first})
	})

	list := &cobra.Command{Use: "list", Short: "List the tokens and their grants", Args: noArgs}
	managing(list, daemon, (*screen).tokens, func(ctx context.Context, c *rest.Client, _ []string) (rest.TokenList, error) {
		tokens, err := c.Tokens(ctx, me)
		return rest.TokenList{Tokens: tokens}, err
	})

	update := &cobra.Command{Use: "update NAME " + grantUsage, Short: "Replace a token's whole grant; it keeps its secret and what it made", Args: grantArgs}
	next := grantFlags(update)
	show := func(s *screen, o api.TokenOutcome) { s.outcome(o.Outcome) }
	managing(update, daemon, show, func(ctx context.Context, c *rest.Client, args []string) (api.TokenOutcome, error) {
		return c.UpdateToken(ctx, me, args[0], *next)
	})

	rotate := &cobra.Command{Use: "rotate NAME", Short: "Replace a token's secret, and print the new one; it keeps what it made", Args: oneArg(aToken)}
	managing(rotate, daemon, (*screen).tokenOutcome, func(ctx context.Context, c *rest.Client, args []string) (api.TokenOutcome, error) {
		return c.RotateToken(ctx, me, args[0])
	})

	revoke := &cobra.Command{
		Use: "revoke NAME", Short: "Revoke a token", Args: oneArg(aToken),
		Long: "Revoke a token at once. What it made stays, and only commands can change it, even if a new token gets\n" +
			"the same name. If its secret has leaked but its disks are still needed, rotate it instead.",
	}
	managing(revoke, daemon, (*screen).outcome, func(ctx context.Context, c *rest.Client, args []string) (api.Outcome, error) {
		return c.RevokeToken(ctx, me, args[0])
	})

	cmd.AddCommand(create, list, update, rotate, revoke)
	return cmd
}
