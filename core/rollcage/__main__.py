from rollcage.cli.main import main

raise SystemExit(main())
